trainer: &a
  <<: *a
