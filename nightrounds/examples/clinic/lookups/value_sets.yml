key: [value_set, code]
