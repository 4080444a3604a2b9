from lazy_dagster import Context, Plan, PlanFailed, Step


def plan_of(frames, *ready, **settings):
    def table(ctx: Context) -> object:
        return frames[ctx.key] if isinstance(frames, dict) else frames

    return Plan("p", Step(table, checks=ready, **settings))


def verdict(registry, frames, check, key="2015-01-15", **settings):
    try:
        result = plan_of(frames, check, **settings).run(key, registry=registry, mode="fresh")
    except PlanFailed as failure:
        result = failure.result
    (report,) = result.nodes["table"].checks
    return report
