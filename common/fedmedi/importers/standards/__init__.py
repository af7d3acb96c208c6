"""A hospital's own OMOP or FHIR export. Each reader gives an `Export`, and the rest is shared."""
