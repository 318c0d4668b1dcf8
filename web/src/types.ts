// Generated from the Rust types, which say what each field means, by
// UPDATE_TYPES=1 cargo test -p memwhy --bin memwhy types

export type AlivePeak = { seconds: number | null, bytes: number, stacks: Array<Stack>, shares: Array<Share>, };

export type Allocated = { seconds: Array<number>, lowest: Array<number>, highest: Array<number>, lines: Array<Line>, at_walks: Array<[number, Array<number>]>, };

export type Answer = { device: string, rank: number | null, limit_bytes: number, limit_kind: LimitKind, usable_bytes: number, planned_bytes: number, is_at_max: boolean, largest: number | null, verified: boolean, method: Method, runs: Array<Need>, predictions: Array<Need>, checks: Array<Check>, total_error: number | null, peak_size: number, peak_by_role: Array<Part>, peak_by_line: Array<Part>, caveats: Array<string>, };

export type Card = { head_count: string | null, owner_in_full: string | null, pace: string | null, excerpts: Array<[string, Sourced]>, further_advice: Array<Evidence>, cause: Cause, severity: Severity, pid: number, node: string, device: string, bytes: number, error_bytes: number | null, holder: HolderPath | null, kept_at: Place | null, kept_from: Array<Place>, allocated_at: Place | null, owner: Owner | null, library_at: Place | null, library_from: Array<Place>, upstream: string | null, summary: string, why: string, fix: string, library: string | null, iteration: Iteration | null, iterations: number | null, bytes_per_iteration: number | null, final_bytes: number | null, keeping: Keeping | null, needs_bytes: number | null, largest_batch: number | null, remedies: Array<Remedy> | null, next_step: string | null, caused_failure: boolean, bytes_per_second: number | null, seconds_to_limit: number | null, members: number | null, members_are: string | null, counted_at_seconds: number | null, evidence: Array<Evidence>, also_in: Array<number>, };

export type Cause = string;

export type Check = { size: number, predicted_bytes: number, measured_bytes: number, error: number, is_of_tensors: boolean, };

export type Column = { seconds: number, pause: number, occasion: string, is_walk: boolean, loops: Array<LoopPosition>, steps: number, is_last: boolean, is_estimate: boolean, total: number, measure: string, rows: Array<Row>, };

export type Comparison = { version: string, files: [string, string], curves: [Array<Curve>, Array<Curve>], diff: Diff, cards: Array<Card | null>, holder_places: Array<Sourced | null>, };

export type Curve = { device: string, points: Array<[number, number]>, };

export type DeviceTimeline = { device: string, limit: Limit | null, resident: Resident | null, allocated: Allocated | null, columns: Array<Column>, walks: Array<Walk>, peak: AlivePeak | null, };

export type Diff = { verdict: Verdict, summary: string, before: Side, after: Side, findings: Array<FindingChange>, totals: Array<TotalChange>, ledger: Array<RowChange>, peak_ledger: Array<RowChange>, holders: Array<HolderChange>, environment: Array<Difference>, processes: Array<ProcessChange>, caveats: Array<string>, };

export type Difference = { name: string, before: string | null, after: string | null, subject: Subject, explains_bytes: number | null, reason: string | null, };

export type Ending = "settled" | "finished" | "time-limit" | "out-of-memory" | "failed";

export type Evidence = { label: string, text: string, };

export type Fact = { subject: Subject, name: string, value: string | null, };

export type Fate = "new" | "remains" | "gone";

export type Finding = { cause: Cause, severity: Severity, pid: number, node: string, device: string, bytes: number, error_bytes: number | null, holder: HolderPath | null, kept_at: Place | null, kept_from: Array<Place>, allocated_at: Place | null, owner: Owner | null, library_at: Place | null, library_from: Array<Place>, upstream: string | null, summary: string, why: string, fix: string, library: string | null, iteration: Iteration | null, iterations: number | null, bytes_per_iteration: number | null, final_bytes: number | null, keeping: Keeping | null, needs_bytes: number | null, largest_batch: number | null, remedies: Array<Remedy> | null, next_step: string | null, caused_failure: boolean, bytes_per_second: number | null, seconds_to_limit: number | null, members: number | null, members_are: string | null, counted_at_seconds: number | null, evidence: Array<Evidence>, also_in: Array<number>, };

export type FindingChange = { fate: Fate, severity: Severity, before: Finding | null, after: Finding | null, };

export type Fit = { version: string, command: Array<string>, opening: Array<string>, formula: string | null, checked: string | null, margin: string | null, caveats: Array<string>, answer: Answer, curve: Array<Need>, };

export type Holder = { parent: number | null, step: string, kind: HolderKind, description: string, members: number, bytes: number, exclusive: number | null, also_held_by: Array<string>, places: Array<[number, number]>, born: [number, number] | null, native_stack: Array<string>, library: string | null, layers: Array<[number, number]>, };

export type HolderChange = { device: string, holder: string, before_bytes: number, after_bytes: number, before_members: number, after_members: number, allocated_at: Place | null, owner: string | null, };

export type HolderKind = "namespace" | "tensor" | "array" | "graph" | "garbage" | "object" | "unheld";

export type HolderPath = string;

export type HostLimit = { kind: string, bytes: number, };

export type Iteration = string;

export type Job = { version: string, is_snapshot: boolean, opening: Array<string>, peaks: Array<string>, largest: Array<Largest>, outcome: Outcome, inconclusive: boolean, findings: Array<Located>, settled: Array<Settled>, caveats: Array<string>, trees: Array<TreeTotal>, nodes: Array<Machine>, processes: Array<Process>, places: Array<Sourced>, };

export type Keeping = "unexplained" | "collected" | "bounded" | "accepted";

export type Largest = { title: string, rows: Array<LargestRow>, };

export type LargestRow = { bytes: number, name: string, is_holder: boolean, remarks: string, };

export type Limit = { kind: string, bytes: number, is_inferred: boolean, };

export type LimitKind = "card" | "cap" | "cgroup" | "machine" | "given";

export type Line = { name: string, place: number | null, bytes: Array<number>, };

export type LivesChart = { columns: number, peak: number, rows: Array<LivesRow>, };

export type LivesRow = { place: string | null, bytes: number, count: number, born: number, freed: number, reads: Array<number>, };

export type Located = { place: number | null, processes: Array<number>, head_count: string | null, owner_in_full: string | null, pace: string | null, excerpts: Array<[string, Sourced]>, further_advice: Array<Evidence>, cause: Cause, severity: Severity, pid: number, node: string, device: string, bytes: number, error_bytes: number | null, holder: HolderPath | null, kept_at: Place | null, kept_from: Array<Place>, allocated_at: Place | null, owner: Owner | null, library_at: Place | null, library_from: Array<Place>, upstream: string | null, summary: string, why: string, fix: string, library: string | null, iteration: Iteration | null, iterations: number | null, bytes_per_iteration: number | null, final_bytes: number | null, keeping: Keeping | null, needs_bytes: number | null, largest_batch: number | null, remedies: Array<Remedy> | null, next_step: string | null, caused_failure: boolean, bytes_per_second: number | null, seconds_to_limit: number | null, members: number | null, members_are: string | null, counted_at_seconds: number | null, evidence: Array<Evidence>, also_in: Array<number>, };

export type LoopPosition = { place: string, iteration: number, of: number | null, };

export type Machine = { name: string, command: Array<string>, working_folder: string, unix_time: number, facts: Array<Fact>, };

export type Method = "replay" | "real-runs";

export type Moment = { kind: MomentKind, seconds: number, label: string, };

export type MomentKind = "mark" | "failure" | "death";

export type Need = { size: number, allocated_bytes: number, total_bytes: number, fits: boolean, ending?: Ending, seconds?: number, };

export type Outcome = { exit_code: number | null, signal: number | null, out_of_memory: string | null, finished: boolean, left_running?: boolean, seconds: number, failed_at_seconds: number | null, limit: HostLimit | null, killed_for_memory: boolean, kill_is_inferred?: boolean, };

export type Outline = { device: string, curve: Array<[number, number]>, proportional: Array<[number, number]>, last: number | null, kinds: { [key in RowKind]: number }, peak: number, };

export type Owner = { package: string, version: string, };

export type Part = { name: string, bytes: number, };

export type Place = { file: string, line: number, function: string, };

export type Process = { pid: number, parent_pid: number, rank: number | null, name: string | null, node: number, examined: boolean, outlines: Array<Outline>, };

export type ProcessChange = { name: string, before_pid: number | null, after_pid: number | null, before_bytes: number | null, after_bytes: number | null, };

export type Remedy = { text: string, needs_bytes: number, fits: boolean | null, };

export type Resident = { seconds: Array<number>, total: Array<number>, anonymous: Array<number>, };

export type Row = { kind: RowKind, label: string | null, bytes: number, };

export type RowChange = { device: string, kind: RowKind, label: string | null, before_label: string | null, before_bytes: number, after_bytes: number, };

export type RowKind = string;

export type Settled = { pid: number, device: string, holder: HolderPath, bytes: number, trend: Settling, };

export type Settling = "levelled-off" | "released" | "cleared-periodically";

export type Severity = "problem" | "note";

export type Share = { stack: number, role: string, module: string, bytes: number, };

export type Shrink = { version: string, command: Array<string>, opening: Array<string>, groups: Array<[string, Array<[number, string]>]>, caveats: Array<string>, chart: LivesChart, };

export type Side = { command: Array<string>, is_snapshot: boolean, outcome: Outcome, tree_bytes: number | null, };

export type Sourced = { source: string | null, has_changed: boolean, own: boolean, file: string, line: number, function: string, };

export type Stack = { frames: Array<number>, name: string | null, };

export type Subject = "machine" | "runtime" | "gpu" | "variable" | "package" | "library" | "program";

export type Timeline = { began: number, ended: number, events: Array<Moment>, marks_left_out: number, steps: Array<[number, number]>, devices: Array<DeviceTimeline>, };

export type TotalChange = { device: string, measure: string, before_bytes: number, after_bytes: number, before_peak_bytes: number | null, after_peak_bytes: number | null, before_bytes_per_second: number | null, after_bytes_per_second: number | null, };

export type TreeTotal = { node: string, processes: number, proportional_bytes: number, seconds: number | null, };

export type Verdict = "new-problem" | "not-fixed" | "partly-fixed" | "fixed" | "unconfirmed" | "no-problem";

export type Walk = { seconds: number, is_main: boolean, holders: Array<Holder>, };
