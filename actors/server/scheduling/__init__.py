"""From evaluations to applied plans: the broker, its workers and the applier."""
