//! `rows`, `undo` and `extract` on the fixture that the README uses.

use serde_json::{Value, json};

use crate::fixtures::fixture;

fn lines(options: &str) -> Vec<Value> {
    let text = walstat!(&format!("{options} --format json"), fixture("accident")).ok();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_rows_history_has_its_old_and_new_values() {
    let history = lines("rows --table orders --where id=42");
    assert_eq!(
        Vec::from_iter(history.iter().map(|it| [&it["old"]["status"], &it["new"]["status"]])),
        [["new", "paid"], ["paid", "shipped"]]
    );
    assert_eq!(
        [&history[1]["new"]["details"], &history[1]["database"], &history[1]["unknown"]],
        [&json!(r#"{"carrier": "post", "quantity": 1}"#), &json!("shop"), &json!([])]
    );
    let text = walstat!("rows --table orders --where id=42 -n 1", fixture("accident")).ok();
    assert!(text.ends_with("  update public.orders  id=42, status: new -> paid\n"), "{text}");
    // The WAL has no image of this value, so it comes from the backup.
    assert_eq!(
        lines("rows --where price=5.990")[0]["new"]["manual"].as_str().map(str::len),
        Some(200 * 33 - 1)
    );
    assert_eq!(lines("rows --threads 1"), lines("rows --threads 4"));
    walstat!("rows --where di=42", fixture("accident")).fails(2, &["no", "column `di`"]);
    walstat!("rows --table order", fixture("accident")).fails(2, &["no table `order`"]);
    walstat!("rows --table orders", fixture("accident/archive"))
        .fails(0, &["values: the definition"]);
}

#[test]
fn events_gives_the_commands_that_get_the_rows_back() {
    let events =
        walstat!("events --min-rows 40 --format json", fixture("accident")).json()["events"].take();
    let outputs = Vec::from_iter(events.as_array().unwrap().iter().map(|event| {
        let words = shlex::split(event["get_back"].as_str().unwrap()).unwrap();
        crate::command::run(crate::command::walstat(
            "",
            &Vec::from_iter(words[1..].iter().map(AsRef::as_ref)),
        ))
        .ok()
    }));
    let count = |index: usize, start: &str| {
        outputs[index].lines().filter(|line| line.starts_with(start)).count()
    };
    assert_eq!(
        [
            count(0, "UPDATE ONLY"),
            count(1, "INSERT INTO"),
            count(2, "SAVE"),
            count(2, "WELCOME\t15\t\\N")
        ],
        [600, 40, 20, 1]
    );
    assert!(outputs[0].contains(r#"SET "price" = '11.99' WHERE "id" = '7' AND"#));
    assert_eq!(
        lines(&format!("extract --table orders --before-xid {}", events[1]["xid"])).len(),
        300
    );
    walstat!("extract --table coupons", fixture("accident"))
        .fails(2, &["was dropped or renamed at"]);
}

#[test]
fn rows_refuses_to_skip_damage_and_names_the_option() {
    walstat!("rows --keep-going", fixture("accident")).fails(2, &["leave out --keep-going"]);
}
