"""The catalog's tables for runs. The journal writes them; retention and SQL read them.

A node instance is addressed by `(plan, key, node, scope)`. `scope` is empty at the top of a plan
and names the map items and loop rounds around the node. Times are seconds since the epoch.
Columns called `value`, `input` or `answer` hold an artifact's hash.
"""

RUN_TABLES = (
    # status: open, paused, failed, rejected or done. partition is '' for an unpartitioned key.
    """CREATE TABLE passes (
        plan TEXT NOT NULL, key TEXT NOT NULL, pass BIGINT NOT NULL,
        partition TEXT NOT NULL, status TEXT NOT NULL, reason TEXT,
        input TEXT, wanted TEXT, calendar TEXT, batch TEXT, run_id TEXT,
        launched_at DOUBLE PRECISION NOT NULL, opened_at DOUBLE PRECISION NOT NULL,
        ended_at DOUBLE PRECISION,
        PRIMARY KEY (plan, key, pass))""",
    "CREATE INDEX passes_unpartitioned ON passes (plan, launched_at) WHERE partition = ''",
    # The keys that each launch has opened. Its retries and its other ops only join them.
    """CREATE TABLE launches (
        plan TEXT NOT NULL, launch TEXT NOT NULL, key TEXT NOT NULL,
        PRIMARY KEY (plan, launch, key))""",
    # state: done, stopped, rejected, paused, blocked or failed. inputs maps a label to a hash.
    # memo is set on pure steps alone, so other commits do not pay for its index.
    """CREATE TABLE checkpoints (
        plan TEXT NOT NULL, key TEXT NOT NULL, pass BIGINT NOT NULL,
        node TEXT NOT NULL, scope TEXT NOT NULL, owner TEXT NOT NULL,
        state TEXT NOT NULL, value TEXT, code TEXT NOT NULL, inputs TEXT NOT NULL,
        files TEXT, checks TEXT, memo TEXT, note TEXT, token TEXT NOT NULL, run_id TEXT,
        finished_at DOUBLE PRECISION NOT NULL, seconds DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (plan, key, pass, node, scope))""",
    "CREATE INDEX checkpoints_memo ON checkpoints (memo) WHERE memo IS NOT NULL",
    # What each key's latest pass waits for. wakes counts the resumes that a sensor asked for.
    """CREATE TABLE pauses (
        plan TEXT NOT NULL, key TEXT NOT NULL, node TEXT NOT NULL, scope TEXT NOT NULL,
        id TEXT NOT NULL, owner TEXT NOT NULL, kind TEXT NOT NULL, reason TEXT NOT NULL,
        condition TEXT NOT NULL, since DOUBLE PRECISION NOT NULL, deadline DOUBLE PRECISION,
        polls BIGINT NOT NULL, wakes BIGINT NOT NULL, woken_for TEXT, woken_at DOUBLE PRECISION,
        PRIMARY KEY (plan, key, node, scope))""",
    # state: pending, approved, rejected, expired or void. covers maps a label to a hash.
    """CREATE TABLE approvals (
        id TEXT PRIMARY KEY, plan TEXT NOT NULL, key TEXT NOT NULL,
        node TEXT NOT NULL, scope TEXT NOT NULL, digest TEXT NOT NULL, covers TEXT NOT NULL,
        state TEXT NOT NULL, quorum BIGINT NOT NULL, form TEXT, answer TEXT,
        asked_at DOUBLE PRECISION NOT NULL, expires_at DOUBLE PRECISION)""",
    "CREATE INDEX approvals_by_gate ON approvals (plan, key, node, scope)",
    # One row per attempt, never deleted. See journal/states.py for the states.
    """CREATE TABLE effects (
        id TEXT PRIMARY KEY, plan TEXT NOT NULL, key TEXT NOT NULL,
        effect TEXT NOT NULL, scope TEXT NOT NULL, attempt BIGINT NOT NULL,
        node TEXT NOT NULL, anchor TEXT NOT NULL, guarantee TEXT NOT NULL, state TEXT NOT NULL,
        idempotency_key TEXT NOT NULL, inputs TEXT NOT NULL, files TEXT, value TEXT, answer TEXT,
        disputed TEXT, released BIGINT NOT NULL, note TEXT, run_id TEXT,
        claimed_at DOUBLE PRECISION NOT NULL, ended_at DOUBLE PRECISION,
        UNIQUE (plan, key, effect, scope, attempt))""",
    "CREATE INDEX effects_by_anchor ON effects (plan, key, anchor, scope)",
    "CREATE INDEX effects_open ON effects (plan) WHERE state IN ('claimed', 'doubt', 'timed_out')",
    # What people decided about an approval or an effect (the subject). Never changed or deleted.
    """CREATE TABLE decisions (
        id TEXT PRIMARY KEY, subject TEXT NOT NULL, plan TEXT NOT NULL, key TEXT NOT NULL,
        node TEXT NOT NULL, verdict TEXT NOT NULL, decided_by TEXT NOT NULL, comment TEXT,
        digest TEXT NOT NULL, decided_at DOUBLE PRECISION NOT NULL)""",
    "CREATE INDEX decisions_by_subject ON decisions (subject)",
    # One row per paid call. usd is NULL where the price is unknown.
    """CREATE TABLE costs (
        id TEXT PRIMARY KEY, plan TEXT NOT NULL, key TEXT NOT NULL, pass BIGINT NOT NULL,
        node TEXT NOT NULL, scope TEXT NOT NULL, owner TEXT NOT NULL,
        batch TEXT, run_id TEXT, model TEXT,
        input_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL,
        cache_read_tokens BIGINT NOT NULL, cache_write_tokens BIGINT NOT NULL,
        usd DOUBLE PRECISION, spent_at DOUBLE PRECISION NOT NULL)""",
    "CREATE INDEX costs_by_key ON costs (plan, key)",
    "CREATE INDEX costs_by_batch ON costs (batch)",
    # The most that a model call under way may cost. See agents/budget.py.
    """CREATE TABLE budget_holds (
        id TEXT PRIMARY KEY, plan TEXT NOT NULL, key TEXT NOT NULL, batch TEXT,
        usd DOUBLE PRECISION NOT NULL, queued BIGINT NOT NULL)""",
    # Model calls on their way through a Message Batch. See journal/states.py for the states.
    """CREATE TABLE batch_requests (
        id TEXT PRIMARY KEY, custom_id TEXT NOT NULL, queue TEXT NOT NULL, state TEXT NOT NULL,
        body TEXT NOT NULL, size BIGINT NOT NULL, attempts BIGINT NOT NULL,
        claim TEXT, claimed_at DOUBLE PRECISION, remote TEXT, result TEXT)""",
    "CREATE INDEX batch_requests_by_queue ON batch_requests (queue, state)",
)

_CARRIED = (
    "plan, key, node, scope, owner, state, value, code, inputs, files, checks, note, token, "
    "run_id, finished_at, seconds"
)
FORMAT_2 = (
    "ALTER TABLE passes ADD COLUMN code TEXT",
    "ALTER TABLE passes ADD COLUMN asked_by TEXT",
    "ALTER TABLE checkpoints ADD COLUMN cause TEXT",
    "ALTER TABLE checkpoints ADD COLUMN redo BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE revisions ADD COLUMN outdated TEXT",
    "ALTER TABLE passes ADD COLUMN period TEXT",
    "ALTER TABLE passes ADD COLUMN resources TEXT",
    "ALTER TABLE passes ADD COLUMN has_failed BIGINT NOT NULL DEFAULT 0",
    "UPDATE passes SET has_failed = 1 WHERE partition = '' AND status = 'failed'",
    "CREATE INDEX passes_by_period ON passes (plan, period) WHERE period IS NOT NULL",
    "ALTER TABLE approvals ADD COLUMN files TEXT",
    # See `Effect` in journal/effects.py.
    *(
        f"ALTER TABLE effects ADD COLUMN {column} TEXT"
        for column in (
            "deed",
            "module",
            "period",
            "business_id",
            "twin",
            "fate",
            "runner",
            "form",
            "sent",
        )
    ),
    "CREATE INDEX effects_by_deed ON effects (period, deed, claimed_at, plan, key)",
    "CREATE INDEX effects_without_deed ON effects (effect, key) WHERE deed IS NULL",
    "CREATE INDEX effects_by_business_id ON effects (business_id) WHERE business_id IS NOT NULL",
    """CREATE UNIQUE INDEX effects_once_per ON effects (business_id, idempotency_key)
        WHERE business_id IS NOT NULL AND twin IS NULL
        AND state NOT IN ('held', 'not_performed')""",
    # Pairs of plans whose effects a person has declared to be different deeds under every key.
    """CREATE TABLE different_plans (
        plan TEXT NOT NULL, other TEXT NOT NULL, PRIMARY KEY (plan, other))""",
    "ALTER TABLE passes ADD COLUMN restating TEXT",
    "ALTER TABLE passes ADD COLUMN not_current TEXT",
    "ALTER TABLE checkpoints ADD COLUMN metadata TEXT",
    "ALTER TABLE passes ADD COLUMN config TEXT",
    # In format 1 a new pass began empty, which hid the values of each step that it never reached.
    f"""INSERT INTO checkpoints ({_CARRIED}, pass, redo)
        SELECT c.{_CARRIED.replace(", ", ", c.")}, p.pass, 1
        FROM passes p JOIN checkpoints c ON c.plan = p.plan AND c.key = p.key AND c.pass < p.pass
        WHERE p.ended_at IS NULL AND c.scope = ''
        AND (c.value IS NULL OR EXISTS (SELECT 1 FROM artifacts WHERE hash = c.value))
        AND NOT EXISTS (SELECT 1 FROM passes later WHERE later.plan = p.plan AND later.key = p.key
            AND (later.pass > p.pass OR (later.pass > c.pass AND later.ended_at IS NOT NULL)))
        AND NOT EXISTS (SELECT 1 FROM checkpoints later WHERE later.plan = c.plan
            AND later.key = c.key AND later.pass > c.pass
            AND (later.owner = c.owner OR later.node = c.node))""",
)
