#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    jobrun::fuzz::archive(data);
});
