"""Running a model of any format on audio."""
