"""The tests that `./dev test asan --brief` and `tsan --brief` keep, so that CI fits its time.

Starting a sanitized process is slow, and most tests start many. So a test with parameters runs for
one of them, another under each sanitizer, and ThreadSanitizer leaves out the files that are about
tensorctl alone, which has one thread. Of what remains, each keeps every second test.
"""

ABOUT_THE_CLIENT = {
    "test_cli_batch.py",
    "test_cli_cert.py",
    "test_cli_files.py",
    "test_cli_usage.py",
    "test_completion.py",
    "test_doctor.py",
    "test_gpt2_scripts.py",
    "test_manual.py",
    "test_operations.py",
    "test_top.py",
}


def choose(items, sanitizer):
    chosen = {}
    for item in items:
        function = (item.path.name, item.originalname)
        if sanitizer == "asan":
            chosen.setdefault(function, item)
        elif item.path.name not in ABOUT_THE_CLIENT:
            chosen[function] = item
    return list(chosen.values())[0 if sanitizer == "asan" else 1 :: 2]
