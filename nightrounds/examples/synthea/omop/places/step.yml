description: Care sites and providers
order: 10
source_schema: synthea
tables:
  - from: organizations
    to: care_site
    fields:
      care_site_id: StoreIndexMap(care_site, StoreSequence(care_site_id), id)
      care_site_name: name
      care_site_source_value: id
  - from: providers
    to: provider
    fields:
      provider_id: StoreIndexMap(provider, StoreSequence(provider_id), id)
      provider_name: name
      care_site_id: GetCDMTableId(@care_site, organization)
      provider_source_value: id
      specialty_source_value: speciality
      gender_source_value: gender
