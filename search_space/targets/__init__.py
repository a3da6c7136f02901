"""The kinds of target. Each owns its description, rules, template and lowering."""
