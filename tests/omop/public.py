"""The public files, as the OMOP tests read them."""

import csv
from datetime import date

from tests.harness import PUBLIC

DATA = PUBLIC / "data"
DESIGN = DATA / "riah/synthea__RabbitInAHatDesign.json.gz"


def records(path):
    with (DATA / path).open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return list(csv.DictReader(file))


def expected_events(table, concept, day):
    """The published rows for Synthea's 27 patients, as (person's source value, concept, date)."""
    persons = {row["person_id"]: row["person_source_value"] for row in records("synthea27/expected/person.csv")}
    rows = records(f"synthea27/expected/{table}.csv")
    return sorted((persons[row["person_id"]], int(row[concept]), date.fromisoformat(row[day])) for row in rows)


def mapped_events(project, table, concept, day, condition="true"):
    query = f"select person_source_value, {concept}, {day} from cdm.{table} join cdm.person using (person_id)"
    return sorted(project.rows(f"{query} where {concept} <> 0 and {condition}"))
