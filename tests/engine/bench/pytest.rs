//! What a real pytest costs when it is started once for each item.

use super::report;
use crate::support::*;

const FILES: usize = 5;
const TESTS_IN_A_FILE: usize = 20;

#[test]
#[ignore = "a benchmark"]
fn an_item_for_each_file_and_for_each_test() {
    let sandbox = Sandbox::new();
    let rack = Rack::new(&sandbox);
    let image = sandbox.image_for_own_programs();
    let test = |number| format!("def test_{number}(): time.sleep(0.05)\n");
    let files = Vec::from_iter((0..FILES).map(|number| format!("test_{number}.py")));
    for file in &files {
        sandbox.write(
            &format!("src/{file}"),
            format!("import time\n{}", String::from_iter((0..TESTS_IN_A_FILE).map(test))),
        );
    }
    let card_time = |items: Vec<String>| {
        let job = format!(
            "sources: {{s: {{path: src}}}}\ncontainer: {{image: {image}, options: '-v /usr:/usr:ro'}}
phases: [{{each: {items:?}, item_devices: 1, run: 'python3 -m pytest $JOBRUN_ITEM'}}]"
        );
        let ran = sandbox.job(&rack.job("count: 1", &job)).start("job.yml").wait();
        ran.passes().result["device_seconds"].as_f64().unwrap()
    };
    let tests_of = |file: &String| Vec::from_iter((0..TESTS_IN_A_FILE).map(|number| format!("{file}::test_{number}")));
    let whole = card_time(vec![".".into()]);
    for (what, items) in [("file", files.clone()), ("test", files.iter().flat_map(tests_of).collect())] {
        let seconds = card_time(items);
        let figure = format!("{:.1}x the card time of one pytest ({seconds:.1} s, {whole:.1} s)", seconds / whole);
        report(&format!("pytest, with an item for each {what}"), figure);
    }
}
