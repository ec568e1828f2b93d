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
