"""The layers that make a plain store safe: one that is not `is_self_sufficient`."""
