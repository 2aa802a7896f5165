//! Counts, in Prometheus's text format.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

#[derive(Default)]
pub struct Metric(AtomicUsize);

impl Metric {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, value: usize) {
        self.0.store(value, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub struct Metrics {
    pub requests: Metric,
    pub refused: Metric,
    pub abandoned: Metric,
    pub preempted: Metric,
    pub prompt_tokens: Metric,
    pub cached_tokens: Metric,
    pub generated_tokens: Metric,
    pub drafted_tokens: Metric,
    pub accepted_tokens: Metric,
    pub steps: Metric,
    pub rows: Metric,
    pub running: Metric,
    pub running_bytes: Metric,
    pub prefix_cache_bytes: Metric,
}

impl Metrics {
    pub fn is_busy(&self) -> bool {
        self.running.get() > 0
    }

    pub fn unload(&self) {
        self.prefix_cache_bytes.set(0);
    }

    /// Each with its name and its description.
    fn described(&self) -> Vec<(&'static str, &'static str, &Metric)> {
        vec![
            ("requests_total", "Requests to the model.", &self.requests),
            ("requests_refused_total", "Those that were answered with an error.", &self.refused),
            ("requests_abandoned_total", "Those whose client hung up.", &self.abandoned),
            ("preemptions_total", "Times that a request gave up its memory and waited.", &self.preempted),
            ("prompt_tokens_total", "Tokens of prompts.", &self.prompt_tokens),
            ("cached_tokens_total", "Those that the prefix cache held.", &self.cached_tokens),
            ("generated_tokens_total", "Tokens of answers.", &self.generated_tokens),
            ("draft_tokens_total", "Draft tokens that were checked.", &self.drafted_tokens),
            ("accepted_tokens_total", "Those that were accepted.", &self.accepted_tokens),
            ("steps_total", "Steps of the model.", &self.steps),
            ("step_tokens_total", "Tokens that those steps computed.", &self.rows),
            ("requests_running", "Requests that share the model's steps.", &self.running),
            ("running_bytes", "State of running requests.", &self.running_bytes),
            ("prefix_cache_bytes", "State kept of finished requests.", &self.prefix_cache_bytes),
        ]
    }
}

fn heading(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    format!("# HELP kerncast_{name} {help}\n# TYPE kerncast_{name} {kind}\n")
}

/// Where there are several `models`, each count has its model's name as a label.
pub fn render(models: &[(String, Arc<Metrics>)], open_requests: usize) -> String {
    let label = |model: &str| match models.len() {
        1 => String::new(),
        _ => format!("{{model=\"{}\"}}", model.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")),
    };
    let mut text = heading("requests_open", "Requests that run or wait.");
    text += &format!("kerncast_requests_open {open_requests}\n");
    for (index, (name, help, _)) in Metrics::default().described().into_iter().enumerate() {
        text += &heading(name, help);
        for (model, metrics) in models {
            text += &format!("kerncast_{name}{} {}\n", label(model), metrics.described()[index].2.get());
        }
    }
    text
}
