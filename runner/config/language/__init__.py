"""The YAML dialect: parsing with source positions, merging, references and tags."""
