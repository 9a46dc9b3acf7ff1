# Files and columns come and go between Synthea's versions, so most are optional.
connection: synthea
tables:
  patients: {key: [id], patient_key: id, columns: {birthdate: date, deathdate: date}}
  encounters:
    key: [id]
    patient_key: patient
    date_column: start
    columns: {start: timestamptz, stop: timestamptz, organization: {optional: true}, provider: {optional: true}}
  organizations: {optional: true, reference: true, columns: {id: text, name: text}}
  providers: {optional: true, reference: true, columns: {id: text, name: text}}
  conditions:
    optional: true
    patient_key: patient
    date_column: start
    columns: {start: date, stop: date, patient: text, system: {optional: true}}
  procedures:
    optional: true
    patient_key: patient
    columns:
      patient: text
      date: {type: timestamptz, optional: true}
      start: {type: timestamptz, optional: true}
      stop: {type: timestamptz, optional: true}
  observations: {optional: true, patient_key: patient, date_column: date, columns: {date: timestamptz, patient: text}}
  allergies: {optional: true, patient_key: patient, date_column: start, columns: {start: date, patient: text}}
  devices:
    optional: true
    patient_key: patient
    date_column: start
    columns: {start: timestamptz, stop: timestamptz, patient: text}
  medications:
    optional: true
    patient_key: patient
    date_column: start
    columns: {start: timestamptz, stop: timestamptz, patient: text}
  immunizations: {optional: true, patient_key: patient, date_column: date, columns: {date: timestamptz, patient: text}}
