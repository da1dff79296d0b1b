"""An encoder-decoder model's cache takes a request's slots back at every step."""

from harness import Engine
from vllm.v1.core.encoder_cache_manager import EncoderDecoderCacheManager

FRAMES = 1500

engine = Engine(max_image=FRAMES)
scheduler = engine.scheduler
# What the scheduler chooses for Whisper, whose processor is not at hand.
scheduler.is_encoder_decoder = True
cache = EncoderDecoderCacheManager(scheduler.encoder_cache_manager.cache_size)
scheduler.encoder_cache_manager = cache

request = engine.add("a", 4, max_tokens=10, images=[(0, FRAMES)])
while not request.is_finished():
    engine.step()
print(f"After one request, {cache.num_free_slots} of {cache.cache_size} slots are free.")
assert cache.num_free_slots >= cache.cache_size + 10 * FRAMES
