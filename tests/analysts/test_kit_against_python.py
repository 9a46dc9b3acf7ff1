"""The clinic example's measures on generated patients, against the same measures in plain Python."""

from collections import Counter, defaultdict
from datetime import date, timedelta

from nightrounds.demo import codes
from nightrounds.demo.patients import generate
from nightrounds.demo.source import fill_source
from tests.analysts.kit import run_kit
from tests.harness import Database, run_async


class Chart:
    """One patient's source rows, and the three measures in plain Python. None means outside the measure."""

    def __init__(self, patient, rows, start, end):
        self.rows, self.start, self.end = rows, start, end
        born, died = patient["birthdate"], patient["deathdate"]
        self.age = end.year - born.year - ((end.month, end.day) < (born.month, born.day))
        self.died = died is not None and died <= end
        office = [
            visit
            for visit in rows["encounters"]
            if visit["encounterclass"] in ("wellness", "ambulatory") and start <= visit["start"].date() <= end
        ]
        self.last_visit = max(office, key=lambda visit: visit["start"], default=None)

    def has(self, condition, by):
        return any(row["code"] == condition.code and row["start"] <= by for row in self.rows["conditions"])

    def values(self, test):
        return [
            row["value"]
            for row in sorted(self.rows["observations"], key=lambda row: row["date"])
            if row["code"] == test.code and self.start <= row["date"].date() <= self.end
        ]

    def hba1c_control(self):
        if 18 <= self.age <= 75 and self.has(codes.DIABETES, self.end):
            return float([99, *self.values(codes.HBA1C)][-1]) < 8, self.died

    def blood_pressure_control(self):
        years, month = divmod(self.start.month + 5, 12)
        halfway = date(self.start.year + years, month + 1, self.start.day) - timedelta(days=1)
        if 18 <= self.age <= 85 and self.has(codes.HYPERTENSION, halfway):
            systolic, diastolic = (float([999, *self.values(each)][-1]) for each in (codes.SYSTOLIC, codes.DIASTOLIC))
            return systolic < 140 and diastolic < 90, self.died or self.has(codes.KIDNEY_FAILURE, self.end)

    def colorectal_screening(self):
        if 46 <= self.age <= 75:
            since = self.start.replace(year=self.start.year - 9)
            scoped = any(
                row["code"] == codes.COLONOSCOPY.code and since <= row["start"].date() <= self.end
                for row in self.rows["procedures"]
            )
            screened = scoped or bool(self.values(codes.STOOL_BLOOD))
            return screened, self.died or self.has(codes.COLON_CANCER, self.end)


def test_on_generated_patients_each_measure_equals_plain_python(project):
    as_of, size = date(2025, 8, 20), 600
    Database(project.stack.postgres.url()).execute(f"create database {project.name}_ehr")
    source = project.stack.postgres.url(database=f"{project.name}_ehr")
    run_async(fill_source(source, size, as_of))
    run = run_kit(project, source, as_of).succeeded()

    records = defaultdict(lambda: defaultdict(list))
    for table, values in generate(size, as_of):
        records[values.get("patient")][table].append(values)
    names = {row["id"]: row["name"] for table in ("providers", "organizations") for row in records[None][table]}
    periods = [
        (date(2024, 1, 1), date(2024, 12, 31)),
        (date(2024, 4, 1), date(2025, 3, 31)),
        (date(2024, 7, 1), date(2025, 6, 30)),
        (date(2024, 8, 21), as_of),
    ]
    expected = defaultdict(Counter)
    for patient in records[None]["patients"]:
        for period in periods:
            chart = Chart(patient, records[patient["id"]], *period)
            for measure in ("hba1c_control", "blood_pressure_control", "colorectal_screening"):
                if (visit := chart.last_visit) and (verdict := getattr(chart, measure)()):
                    met, excluded = verdict
                    site, provider = names[visit["organization"]], names[visit["provider"]]
                    for stratum in ((None, None), ("site", site), ("provider", provider)):
                        expected[measure, *period, *stratum]["out" if excluded else met] += 1

    found = {row[:5]: row[5:8] for row in project.rows("table rdm.fact_measure_results")}
    assert found == {key: (n[True] + n[False], n[True], n["out"]) for key, n in expected.items()}
    assert all(0 < met < total for key, (total, met, _) in found.items() if key[3] is None)
    assert [warning for task in run.tasks for warning in task.warnings] == []
