//! The variables that a script gets.

use crate::support::*;

#[test]
fn what_an_item_exports_reaches_only_later_phases() {
    let job = r#"phases:
  - run: echo A=phase >>$JOBRUN_ENV
  - each: [one, two]
    run: echo "<$JOBRUN_ITEM sees $A>"; echo A=$JOBRUN_ITEM >>$JOBRUN_ENV; echo /$JOBRUN_ITEM >>$JOBRUN_PATH
  - run: echo "<last sees $A $PATH>""#;
    Sandbox::on_host().run(job).passes().says("<two sees phase>").says("<last sees two /two:/one:");
}

#[test]
fn a_variable_that_is_too_large_is_named_and_the_last_phases_still_run() {
    let job = r#"phases:
  - run: printf 'BIG=%0200000d\n' 0 >>$JOBRUN_ENV
  - run: echo second
  - {when: always, run: 'echo "<${BIG-unset}>"'}"#;
    let ran = Sandbox::on_host().run(job);
    ran.ends("failed", 1, "phase2 cannot start: the variable BIG has").says("<unset>");
    assert_eq!(ran.statuses(), ["passed", "failed", "passed"]);
}

#[test]
fn python_does_not_buffer_unless_the_job_says_so() {
    let show = r#"run: 'echo "<$PYTHONUNBUFFERED>"'"#;
    Sandbox::on_host()
        .run(&format!("phases: [{{{show}}}, {{{show}, env: {{PYTHONUNBUFFERED: ''}}}}]"))
        .says("<1>")
        .says("<>");
}
