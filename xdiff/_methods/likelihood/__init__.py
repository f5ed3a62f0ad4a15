"""The default method: a quasi-likelihood, averaged over priors and links by their evidence."""
