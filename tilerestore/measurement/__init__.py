"""The figures that archives judge a scan by: sharpness, colour error, evenness and noise."""
