"""A pod's life on the node: admission, then one worker that observes, reports, plans and acts until the pod is gone."""
