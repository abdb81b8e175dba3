"""A data folder as the release with format 1 left it, and the means to make it and to put it back."""
