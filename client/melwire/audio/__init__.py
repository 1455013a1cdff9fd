"""Audio input: file decoding, raw PCM, resampling, the microphone and voice activity detection."""
