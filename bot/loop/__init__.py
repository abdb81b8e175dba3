"""The overnight loop: Ralph projects, one run for each iteration."""
