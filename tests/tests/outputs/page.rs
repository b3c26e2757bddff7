//! The HTML page, and the SVG, in a browser.

use crate::app::App;
use crate::{Scene, items};
use serde_json::json;
use xunwind_tests::Browser;

const SOURCE: &str = "\
void parse(void) { print(); /* </table><script>alert(1)</script> */ }
void draw(void) { print(); }
void main(void) { parse(); draw(); }
";

fn recorded_app(parsing: u64) -> Option<App> {
    let app = App::build(SOURCE, "-g")?;
    app.record(&[("main;parse", parsing), ("main;draw;print", 100)]);
    Some(app)
}

/// An XPath to the box of the frame whose title starts with `name`.
fn frame(name: &str) -> String {
    format!("//*[local-name()='title'][starts-with(., '{name} (')]/following-sibling::*[1]")
}

/// The text of each element that a CSS selector finds and that is not hidden.
fn shown(browser: &Browser, selector: &str) -> Vec<String> {
    let texts = browser.evaluate(&format!(
        "[...document.querySelectorAll('{selector}')].filter((it) => it.getClientRects().length).map((it) => it.textContent)"
    ));
    items(&texts).map(|text| text.as_str().unwrap().to_owned()).collect()
}

#[test]
fn clicks_lead_from_the_graph_to_the_source_and_back() {
    let (Some(app), Some(browser)) = (recorded_app(300), Browser::start()) else { return };
    let said = app.0.xunwind("report -o page.html").succeeds().stderr;
    assert!(said.contains("holds the source") && said.contains("--no-source"), "{said}");
    browser.open(&app.0.path("page.html"));
    browser.click(&frame("parse"));
    assert_eq!(shown(&browser, ".frames text"), ["all", "app", "main", "parse"]);
    browser.click("//a[@id='to-source']");
    assert!(shown(&browser, "article:target h3")[0].starts_with("parse "));
    let hot_line = shown(&browser, "article:target tr[style] td");
    assert_eq!(hot_line, ["75.00%", "", "1", SOURCE.lines().next().unwrap()]);

    browser.click("//article[starts-with(h3, 'draw')]//a[.='function']");
    assert_eq!(shown(&browser, "tr:target .name"), ["draw"]);
    browser.click("//tr[td='draw']//a[.='call tree']");
    assert_eq!(shown(&browser, ".tree :target .name"), ["draw"]);
    browser.click("//tr[td='draw']//a[.='graph']");
    assert_eq!(shown(&browser, ".found text"), ["draw"]);

    browser.type_into("//input[@id='search']", "pr.nt");
    assert_eq!(shown(&browser, "#functions td.name"), ["print"]);
    assert_eq!(shown(&browser, "#found"), ["in 25.0% of the graph"]);
    assert_eq!(browser.complaints(), json!([]));
}

#[test]
fn hostile_names_stay_text_in_a_browser() {
    let Some(browser) = Browser::start() else { return };
    let names = [
        "</script><script>alert(1)</script>",
        "</title></metadata></svg><img src=x onerror=alert(2)>",
        "\" onmouseover=\"alert(3)\" '",
        "<!-- ]]> &lt",
    ];
    let mut scene = Scene::new();
    scene.recording.comm(1, 1, "<img src=y>");
    let saved = scene.add(1, names.join(";"), 3).save();
    for command in ["report", "diff perf.data perf.data"] {
        saved.text(&format!("{command} -o <b>.html"));
        std::fs::rename(saved.path("<b>.html"), saved.path("page.html")).unwrap();
        browser.open(&saved.path("page.html"));
        browser.click(&frame("<!-- ]]> &lt"));
        assert_eq!(shown(&browser, ".frames text")[2..], names);
        assert_eq!(shown(&browser, ".tree .name"), names);
        assert_eq!(
            browser.evaluate("document.querySelectorAll('script, img, b, [onmouseover]').length"),
            1
        );
    }
    saved.text("flamegraph -o graph.svg");
    browser.open(&saved.path("graph.svg"));
    browser.click(&frame("<!-- ]]> &lt"));
    assert_eq!(shown(&browser, ".frames text")[2..], names);
    assert_eq!(shown(&browser, "#reset"), ["Reset zoom"]);
    assert_eq!(browser.complaints(), json!([]));
}

#[test]
fn a_page_follows_the_filters_and_the_source_path_and_can_leave_source_out() {
    let Some(app) = recorded_app(300) else { return };
    let page = |flags: &str| {
        let outcome = app.0.xunwind(&format!("report --format html {flags}")).succeeds();
        assert_eq!(
            outcome.stderr.contains("holds the source"),
            outcome.stdout.contains("print();")
        );
        outcome.stdout
    };
    let focused = page("--focus draw");
    assert!(focused.contains("25.0% of all") && !focused.contains(">parse<"));
    assert!(focused.contains("print();") && !page("--no-source").contains("print();"));
    std::fs::create_dir(app.0.path("moved")).unwrap();
    std::fs::rename(app.0.path("src"), app.0.path("moved/src")).unwrap();
    assert!(page("").contains("app.c was not found"));
    assert!(page("--source-path moved").contains("print();"));
    assert!(page("--comms nobody").contains("no samples"));
}

#[test]
fn a_comparison_s_page_leads_with_the_cause() {
    let (Some(old), Some(new)) = (recorded_app(100), recorded_app(400)) else { return };
    let words = format!("diff {} perf.data --format html", old.0.path("perf.data").display());
    let page = new.0.xunwind(&words).succeeds().stdout;
    let first_row = page.split_once("<tbody><tr").unwrap().1.split_once("<tr").unwrap().0;
    assert!(
        first_row.contains(r#""grew">+300.0 us"#) && first_row.contains(">parse<"),
        "{first_row}"
    );
    assert!(page.contains("+300.0 us (+150.0%)") && page.contains("<h3>parse "));
}

#[test]
fn a_page_of_many_long_names_stays_small() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut scene = Scene::new();
    for _ in 0..600 {
        let name = |_| format!("f{}<{}>", random.u16(..2500), "<&>".repeat(130));
        scene.add(1, (0..12).map(name).collect::<Vec<_>>().join(";"), 1);
    }
    let page = scene.save().text("report --format html");
    assert!(page.len() < 3_000_000 && page.contains("only the widest frames"), "{}", page.len());
}
