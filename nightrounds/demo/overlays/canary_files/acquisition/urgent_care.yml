# A second source system, which numbers its patients in its own way.
connection: urgent_care
tables:
  registrations: {key: [mrn], patient_key: mrn}
  visits: {key: [id], patient_key: mrn, date_column: seen_on}
  diagnoses: {parent: {table: visits, on: [visit]}}
  vitals: {parent: {table: visits, on: [visit]}}
