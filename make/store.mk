.PHONY: test-crashes

# The suite kills a store's owner a few times; this does it 200 times.
test-crashes: develop
	WORKTICKET_KILLS=200 "$(BIN)/python" -m pytest python/tests/test_store_crashes.py
