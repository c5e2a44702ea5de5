"""Pretrained speech encoders as front ends. Only `network` and `kernels` import torch and transformers."""
