# A Synthea export, as a folder of CSV files or as a database.
connection: ehr
schedule: "0 2 * * *"
tables:
  patients: {key: [id], patient_key: id, columns: {birthdate: date, deathdate: date}}
  encounters: {key: [id], patient_key: patient, date_column: start, columns: {start: timestamptz, stop: timestamptz}}
  conditions: {patient_key: patient, date_column: start, columns: {start: date, stop: date}}
  medications: {patient_key: patient, date_column: start, columns: {start: timestamptz, stop: timestamptz}}
  observations: {patient_key: patient, date_column: date, columns: {date: timestamptz}}
  procedures: {patient_key: patient, date_column: start, columns: {start: timestamptz}}
  providers: {reference: true}
  organizations: {reference: true}
