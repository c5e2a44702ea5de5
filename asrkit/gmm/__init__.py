"""Diagonal Gaussian mixtures: parameters, likelihoods, statistics and updates."""
