//! Two posterns under load at the same time, on one core. The machine's changes of speed then fall on both, so
//! a difference of one percent shows.

use anyhow::{Result, ensure};

use crate::Rig;
use crate::contender::{Contender, Program};
use crate::measure::{enter, load};
use crate::rows::Row;

pub async fn run(rig: &Rig, rows: &[Row]) -> Result<()> {
    ensure!(rig.flags.rounds > 1, "--paired needs at least two --rounds");
    println!(
        "| Work | Against | Requests per CPU second, as a ratio | Two standard errors |\n|---|---|--:|--:|"
    );
    for &row in rows {
        ensure!(row.is_rate(), "--paired cannot measure `{}`, which is not a rate", row.name());
        let (against, other) = match row {
            Row::Traced => ("no tracing", (Program::Postern, Row::Site)),
            _ => ("the second binary", (Program::Second, row)),
        };
        let mut logarithms = Vec::new();
        for number in 0..rig.flags.rounds {
            let own = (Program::Postern, row);
            // The one that starts first may have an advantage.
            logarithms.push(match number % 2 {
                0 => ratio(rig, own, other).await?.ln(),
                _ => -ratio(rig, other, own).await?.ln(),
            });
        }
        let count = logarithms.len() as f64;
        let mean = logarithms.iter().sum::<f64>() / count;
        let variance = logarithms.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0);
        println!(
            "| {} | {against} | {:.3} | {:.3} |",
            row.title(),
            mean.exp(),
            2.0 * (variance / count).sqrt()
        );
    }
    Ok(())
}

/// Both processes are new, because where its memory happens to lie changes the speed of each.
async fn ratio(rig: &Rig, first: (Program, Row), second: (Program, Row)) -> Result<f64> {
    let start = async |(program, row): (Program, Row)| enter(rig, row, program, row.table(rig)).await;
    let (one, other) = (start(first).await?, start(second).await?);
    let both = async |seconds| {
        tokio::try_join!(rate(rig, first.1, &one, seconds), rate(rig, second.1, &other, seconds))
    };
    let (warm_up, measured) = (both(1).await?, both(rig.flags.seconds).await?);
    one.check_records(warm_up.0.requests + measured.0.requests).await?;
    other.check_records(warm_up.1.requests + measured.1.requests).await?;
    Ok(measured.0.per_cpu_second / measured.1.per_cpu_second)
}

struct Rate {
    requests: usize,
    per_cpu_second: f64,
}

async fn rate(rig: &Rig, row: Row, contender: &Contender, seconds: u8) -> Result<Rate> {
    let before = contender.process.cpu_times();
    let requests = load(rig, row, contender, seconds).await?.requests;
    let cpu_time = contender.process.cpu_times().since(&before);
    Ok(Rate { requests, per_cpu_second: requests as f64 / cpu_time.as_secs_f64() })
}
