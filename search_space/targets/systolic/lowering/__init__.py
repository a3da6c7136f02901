"""What an array adds to lowering: moves by DMA."""
