"""The clinical codes that generated patients carry. The descriptions are ours, not the official ones."""

from typing import NamedTuple


class Code(NamedTuple):
    vocabulary: str
    code: str
    description: str
    units: str | None = None


CHECK_UP = Code("SNOMED", "162673000", "General examination")
FOLLOW_UP = Code("SNOMED", "390906007", "Follow-up visit")
SICK_VISIT = Code("SNOMED", "185345009", "Visit for a symptom")
EMERGENCY = Code("SNOMED", "50849002", "Emergency visit")
ADMISSION = Code("SNOMED", "32485007", "Hospital admission")

DIABETES = Code("SNOMED", "44054006", "Type 2 diabetes")
HYPERTENSION = Code("SNOMED", "59621000", "Essential hypertension")
KIDNEY_FAILURE = Code("SNOMED", "46177005", "End-stage kidney disease")
COLON_CANCER = Code("SNOMED", "363406005", "Colon cancer")
SORE_THROAT = Code("SNOMED", "195662009", "Viral sore throat")
BRONCHITIS = Code("SNOMED", "10509002", "Acute bronchitis")
SPRAIN = Code("SNOMED", "44465007", "Ankle sprain")

METFORMIN = Code("RxNorm", "860975", "Metformin 500 mg extended-release tablet")
LISINOPRIL = Code("RxNorm", "314076", "Lisinopril 10 mg tablet")
ACETAMINOPHEN = Code("RxNorm", "313782", "Acetaminophen 325 mg tablet")

HBA1C = Code("LOINC", "4548-4", "Haemoglobin A1c", "%")
SYSTOLIC = Code("LOINC", "8480-6", "Systolic blood pressure", "mm[Hg]")
DIASTOLIC = Code("LOINC", "8462-4", "Diastolic blood pressure", "mm[Hg]")
WEIGHT = Code("LOINC", "29463-7", "Body weight", "kg")
SMOKING = Code("LOINC", "72166-2", "Smoking status")
STOOL_BLOOD = Code("LOINC", "57905-2", "Stool blood, by immunoassay")

COLONOSCOPY = Code("SNOMED", "73761001", "Colonoscopy")
STOOL_TEST = Code("SNOMED", "104435004", "Stool blood screening")
CHEST_X_RAY = Code("SNOMED", "399208008", "Chest X-ray")
ANKLE_X_RAY = Code("SNOMED", "19490002", "Ankle X-ray")
CHEST = Code("SNOMED", "51185008", "Chest")
ANKLE = Code("SNOMED", "344001", "Ankle")
