//! The rows whose figure is a size or a growth, each beside its target.

use anyhow::Result;

use crate::contender::Program;
use crate::rows::Row;
use crate::{Rig, configured, held, measure, migration, page};

const HEADING: &str = "| Measure | postern | Target | Met | Beside it |\n|---|--:|--:|---|---|\n";

pub async fn run(rig: &Rig, rows: &[Row]) -> Result<()> {
    let mut text = String::from(HEADING);
    print!("\n{text}");
    for &row in rows {
        let lines = lines(rig, row).await?;
        print!("{lines}");
        text += &lines;
    }
    if rig.flags.write { page::replace("targets", &text) } else { Ok(()) }
}

async fn lines(rig: &Rig, row: Row) -> Result<String> {
    let line = |when: &str, figure: f64, target: f64, unit: &str, beside: String| {
        let (met, places) =
            (if figure <= target { "yes" } else { "no" }, if unit == "times" { 2 } else { 1 });
        format!("| {}{when} | {figure:.places$} {unit} | {target} {unit} | {met} | {beside} |\n", row.title())
    };
    Ok(match row {
        Row::Configured | Row::ConfiguredAuth => {
            let (contender, sizes) = configured::measure(rig, row).await?;
            drop(contender);
            let before = format!("{:.1} MiB before any traffic", sizes.idle_mib);
            let scrape = format!("The scrape is {:.0} MiB", sizes.scrape_mib);
            let peak =
                |target, beside| line(", at the peak of a scrape", sizes.peak_mib, target, "MiB", beside);
            match row {
                Row::Configured => {
                    line(", after traffic", sizes.used_mib, 45.0, "MiB", before) + &peak(60.0, scrape)
                }
                _ => peak(250.0, format!("{before}, {:.1} after. {scrape}", sizes.used_mib)),
            }
        }
        Row::Stalled | Row::Paused | Row::IdleH2 => {
            let own = held::kib_for_each(rig, row, Program::Postern).await?;
            let nginx = held::kib_for_each(rig, row, Program::Nginx).await?;
            line(
                "",
                own,
                if row == Row::IdleH2 { 20.0 } else { 96.0 },
                "KiB",
                format!("nginx {nginx:.1} KiB"),
            )
        }
        Row::Hash | Row::Cookie => {
            let entries = measure::compare(rig, row).await?.entries;
            let [low, cost, high] = entries[1].ratio(&entries[0]);
            line("", cost, 1.2, "times", format!("Quartiles {low:.2} to {high:.2}"))
        }
        _ => {
            let [few, many] = migration::seconds(rig, row)?;
            line("", many / few, 12.0, "times", format!("{few:.2} s and {many:.2} s"))
        }
    })
}
