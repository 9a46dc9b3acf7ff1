"""The OMOP Common Data Model, the files that describe a mapping to it, and the rule language."""
