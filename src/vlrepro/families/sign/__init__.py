"""Sign language recognition and translation from keypoints, after Guan et al. 2025 (MSKA)."""
