//! The navigation benchmark: recorded runs with and without the graph, and their summary.

mod run;
mod summary;

pub use self::run::Run;
pub use self::summary::Summary;
use crate::words::words;

const PROTOCOL: &str = "codebase-memory-navigation-ab-v1";
const ANALYSIS_BOUNDARY: &str = "engineering_inference_navigation_only";

words! {
    enum Variant {
        Graph = "codebase_memory_assisted",
        Baseline = "rg_open",
    }
}

// Declared in alphabetical order, like `Oracle`, because the summary's counts are sorted.
words! {
    enum Status {
        Aborted = "aborted",
        Completed = "completed",
        Failed = "failed",
        Timeout = "timeout",
    }
}

words! {
    enum Oracle {
        Matched = "matched",
        NotFound = "not_found",
        Unverifiable = "unverifiable",
        WrongPath = "wrong_path",
    }
}

words! {
    enum Metric {
        FirstRelevant = "time_to_first_relevant_ms",
        FinalAnswer = "time_to_final_answer_ms",
        WrongPaths = "wrong_paths_before_first_relevant",
        Rank = "first_relevant_rank",
        Checked = "checked_graph_results",
        Stale = "stale_graph_results",
        Uncheckable = "uncheckable_graph_results",
        Fallbacks = "fallback_episodes",
        FallbackCalls = "fallback_tool_calls",
        InputTokens = "input_tokens",
        OutputTokens = "output_tokens",
        Cost = "provider_cost_usd",
    }
}
