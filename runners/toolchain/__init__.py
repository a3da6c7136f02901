"""The C compiler, the cache of its builds, and users' plugins and libraries."""
