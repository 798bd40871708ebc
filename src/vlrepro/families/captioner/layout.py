"""The parts of a captioner's model folder."""

DECODER, IMAGE_ENCODER, TEXT = "decoder", "image_encoder", "text"
