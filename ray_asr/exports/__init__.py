"""Model export for transformers, whisper.cpp and CTranslate2."""
