"""What the node, its pods and their containers use: /stats/summary and the metrics that have a series for each pod."""
