"""Steps that use every rule. Each has a source and a type concept of its own, which tells its rows apart."""

from nightrounds.demo.omop_design import Drawn, draw
from tests.omop.clinic import DIABETES, GLUCOSE, POSITIVE

LOCAL = 2_000_000_001


def step(kind, body):
    """`kind` is the type concept of its rows."""
    return f"""
        reject_tolerance: 100%
        defaults:
          person_id: GetCDMTableId(@person, patient)
          id: StoreSequence(event)
          condition_occurrence_id: StoreSequence(event)
          observation_id: StoreSequence(event)
          measurement_id: StoreSequence(event)
          drug_exposure_id: StoreSequence(event)
          type_concept_id: {kind}
          condition_type_concept_id: {kind}
          observation_type_concept_id: {kind}
          measurement_type_concept_id: {kind}
          drug_type_concept_id: {kind}
          start_date: 2020-01-01
          condition_start_date: 2020-01-01
          observation_date: 2020-01-01
          measurement_date: 2020-01-01{body}"""


SOURCES = {
    "problems": "patient,code\na,dm\na,NA\na,smoker\na,glucose\nb,both\nb,split\nb,zzz\nc,old\nc,\nc,positive\n",
    "dirty": """
        patient,day,amount,keep
        a,2020-03-01T02:30:00Z,30.0,1
        a,20200302, ,1
        a,2020-02-30,1,1
        a,01/02/2020,1,1
        a,,1,1
        nobody,2020-03-03,1,1
        ,2020-03-03,1,1
        b,2020-03-04,1.5,1
        b,SECRET,x,0
        b,2020-03-05,1,maybe
    """,
    "labs": """
        patient,test,result,unit,note
        a,007,pos,%,Sugar
        a,7,neg,cups,=cmd()
        b,7,,,=cmd()
        b,dm,?,,
        c,flagged,,,
    """,
    "mixed": "patient,code\na,dm\na,smoker\na,glucose\na,positive\na,zzz\nb,tablet\nb,split\nc,frail\nc,sugar\n",
    "wide": "patient,dx,test\na,zzz,yyy\nb,dm,\n",
    "doses": "patient,code,amount\na,tablet,1.5\na,pump,1.5\na,pump,2.0\na,smoker,\n",
    "stays": """
        id,patient,start,stop
        v2,a,2020-02-01,2020-02-03
        v1,a,2020-01-01,2020-01-01
        v3,b,1960-01-05,1960-01-02
        test,b,2020-01-01,2020-01-01
    """,
}
STEPS = {
    "concepts.csv": f"""
        concept_id,concept_name,domain_id,vocabulary_id,concept_code,maps_to
        {LOCAL},Frail,Observation,Ours,frail,
        {LOCAL + 2},Pump,Device,SNOMED,pump,
        {LOCAL + 1},Sugar,Condition,Ours,sugar,{DIABETES}
    """,
    "domains/step.yml": step(
        1,
        """
        tables:
          - from: problems
            to: condition_occurrence
            fields:
              condition_concept_id: VocabMap('SNOMED', code)
              condition_source_concept_id: SourceConcept('SNOMED', code)
              condition_source_value: code
    """,
    ),
    "rival/step.yml": step(
        1,
        """
        order: 1
        tables:
          - from: problems
            to: observation
            fields:
              observation_concept_id: VocabMap('SNOMED', trim(code))
              observation_source_value: code
    """,
    ),
    "dirty/step.yml": step(
        2,
        """
        tables:
          - from: dirty
            to: drug_exposure
            where: keep::int = 1
            fields:
              drug_concept_id: 0
              drug_exposure_start_date: day
              drug_exposure_start_datetime: day
              drug_exposure_end_date: dirty.day::date + util.week()
              days_supply: amount
    """,
    ),
    "lookups/usagi/tests.csv": f"""
        sourceCode,mappingStatus,conceptId,mappingType
        007,APPROVED,{GLUCOSE},MAPS_TO
        007,APPROVED,{GLUCOSE},EVENT
        007,APPROVED,8554,MAPS_TO_UNIT
        flagged,FLAGGED,{GLUCOSE},MAPS_TO
        dm,APPROVED,{GLUCOSE}
    """,
    "lookups/csvmaps/results.csv": f"Result,Concept\npos,{POSITIVE}\npos,{POSITIVE}\nneg,\n",
    "lookups/csvmaps/words.csv": "test,result,word\n007,neg,first\ndm,pos,second\n",
    "lookups/step.yml": step(
        3,
        """
        tables:
          - from: labs
            to: measurement
            code_description: note
            fields:
              measurement_concept_id: coalesce(nullif(UsagiMap('tests.csv', test), 0), VocabMap('SNOMED', test))
              unit_concept_id: UsagiMap(tests, case when unit is not null then test end, MAPS_TO_UNIT)
              value_as_concept_id: CSVMap('results.csv', result, result, concept, -1)
              measurement_source_concept_id: SourceConcept('SNOMED', 'both')
              measurement_source_value: test
              unit_source_value: CSVMap(words, test, test, word) || CSVMap(words, result, result, word)
              value_source_value: (select max(code) from ehr.problems p where p.patient = labs.patient) || :as_of
    """,
    ),
    "stem/step.yml": step(
        4,
        """
        tables:
          - from: mixed
            to: stem_table
            fields:
              concept_id: VocabMap(case when patient = 'c' then 'Ours' else 'SNOMED' end, code)
              source_value: code
          - from: mixed
            to: stem_table
            domains: [Drug, Measurement]
            default_table: condition_occurrence
            where: patient <> 'c' and code not in ('split', 'positive', 'dm')
            fields:
              concept_id: VocabMap('SNOMED', code)
              source_value: code
              type_concept_id: 5
              end_date: 2020-01-09
    """,
    ),
    "own_keys/step.yml": """
        reject_tolerance: 100%
        tables:
          - from: doses
            to: stem_table
            fields:
              drug_exposure_id: StoreSequence(event)
              device_exposure_id: StoreSequence(device)
              person_id: GetCDMTableId(@person, patient)
              concept_id: VocabMap('SNOMED', code)
              type_concept_id: 7
              start_date: 2020-01-01
              end_date: 2020-01-01
              quantity: amount
    """,
    "unpivot/step.yml": step(
        6,
        """
        expected_tables: [condition_occurrence, measurement, note]
        checks: [{table: measurement, not_null: [measurement_source_value]}]
        tables:
          - from: wide
            to: condition_occurrence
            fields: {condition_concept_id: "VocabMap('SNOMED', dx)", condition_source_value: dx}
          - from: wide
            to: measurement
            where: test is not null
            fields: {measurement_concept_id: "VocabMap('SNOMED', test)", measurement_source_value: test}
        insert:
          - InsertRecord(location, location_id => StoreSequence(place), city => 'O''Fallon, IL')
    """,
    ),
    "drawn/mapping.json.gz": draw(
        "5.4",
        [
            Drawn(
                "Stays.csv",
                "visit_occurrence",
                [
                    ("\ufeffID", "visit_source_value", ""),
                    (
                        "id",
                        "visit_occurrence_id",
                        "Stable.\nStoreIndexMap(visit,\n  StoreSequence(visit), patient, id)\nSee the wiki.",
                    ),
                    ("patient", "person_id", "GetCDMTableId(@person, patient)"),
                    ("start", "visit_start_date", ""),
                    ("stop", "visit_end_date", ""),
                ],
                "Only real stays.\nWhere(id like 'v%')",
            )
        ],
        {
            "visit_occurrence.visit_concept_id": "= 9201",
            "visit_occurrence.visit_type_concept_id": "From the EHR\n= 32817",
            "visit_occurrence.provider_id": "0",
            "care_site": "InsertRecord(care_site, care_site_id => 1, care_site_name => 'Main')",
        },
    ),
}
