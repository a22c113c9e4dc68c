"""The commands and their flags. Each imports what it runs, so that none pays to load the others."""
