# Maps a Synthea CSV export to the OMOP CDM. It needs two connections:
#   nightrounds connect synthea FOLDER    the export's output/csv
#   nightrounds connect athena FOLDER     an unzipped download from athena.ohdsi.org,
#                                         with SNOMED, RxNorm, LOINC, CVX, ICD10CM and UCUM
name: synthea
timezone: UTC
omop:
  version: "5.4"
  vocabulary: athena
  observation_period: visits
