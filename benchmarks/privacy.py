"""What the audit finds on public data, and what differential privacy costs."""

from functools import cache

import dp_accounting
import numpy as np
import tomlkit

from bench import run_parts
from fedmedi import statistics
from fedmedi.attacks import likeness
from fedmedi.attacks.inversion import Inverter
from fedmedi.config.study import Study
from fedmedi.data.cohort import read_cohort
from fedmedi.model import Model
from fedmedi.models.network import Network
from fedmedi.privacy.accounting import ORDERS, Plan, epsilon
from fedmedi.saved_model import Description
from fedmedi.training.device import Device
from fedmedi.training.examples import Examples
from fedmedi.training.loop import Trainer
from fedmedi_study.audit.findings import Audit
from fedmedi_study.audit.inversion import reconstructions
from fedmedi_study.audit.membership import control
from fedmedi_study.audit.subject import Subject
from harness import fedmedi_command

TASKS = {"brfss": "diabetes", "diabetes130": "readmission", "aptos": "retinopathy"}
EPSILONS = (1, 3, 8)


def default_run(bench, name):
    return bench.trained(bench.imported(name), TASKS[name])[1].parent


@cache
def audited(run, *options):
    """With the seconds of the whole command."""
    seconds = fedmedi_command("audit", run, *options, statuses=(0, 1))
    return Audit.model_validate_json((run / "audit.json").read_bytes()), round(seconds)


def figures(own):
    rates = {f"at {rate:.1%}": f and f.value for rate, f in own.true_positives.items()}
    interval = f"{own.auc.low:.3f} to {own.auc.high:.3f}"
    return {"attack": own.attack, "auc": own.auc.value, "interval": interval} | rates


def membership(bench):
    for name in TASKS:
        run = default_run(bench, name)
        overfitted = control(Subject.open(run, None).patients, random_labels=False)
        for target, found in (audited(run)[0].membership | {"overfitted": overfitted}).items():
            yield from ({"data": name, "model": target} | figures(own) for own in found)


def recommender(bench):
    folder = bench.imported("diabetes130")
    study = changed_study(bench, folder, "readmission", drugs={})
    fedmedi_command("simulate", study, folder, "--out", run := study.with_name("run"))
    found = audited(run, "--quick")[0].membership["federated"]
    yield from ({"data": "diabetes130"} | figures(own) for own in found if own.task == "drugs")


def inversion(bench):
    for name in TASKS:
        for own in audited(default_run(bench, name))[0].inversion:
            average = {f"average {key}": value for key, value in own.average}
            row = {"data": name, "view": own.view, "patients": own.patients, **dict(own.rebuilt)}
            yield row | average | {"strangers": own.strangers_error, "p": own.p_value}


def pixels(bench):
    """The paper preset's pretrained ViT-B, after a few steps, on single photographs."""
    folder = bench.imported("aptos")
    study = Study.read(changed_study(bench, folder, "retinopathy", model={"preset": "paper"}))
    cohort = read_cohort(study, folder)
    cohort = cohort.take(np.flatnonzero(cohort.has_label())[:300])
    fitted = statistics.fit(study, statistics.count(study, cohort))
    network = Network.at_start(study, study.architecture)
    examples = Examples.prepare(cohort, fitted, study.architecture)
    trainer = Trainer(study, fitted.readouts, Device(Device.best().kind))
    trainer.train(network, examples.of_patients(np.arange(len(cohort)) < 4), seed=0)
    own = Description(study=study, architecture=study.architecture, round=1, **dict(fitted))
    [(modality, way)] = reconstructions(Model(own, network))
    inverter, [group] = Inverter(network, trainer, modality, way, 0), examples.groups
    cases = examples.labelled_cases(group)[4:]
    images = group.feeds[modality].fetch(group.keys(cases, {})[modality], None)
    truths, labels = images[:8], examples.labels["retinopathy"][cases[:8], None]
    rebuilt = [
        inverter.from_gradients(inverter.gradient(image[None], label)[None], label[None])[0, 0]
        for image, label in zip(truths, labels, strict=True)
    ]
    guesses = {"gradient": np.array(rebuilt), "average": way.average(images[8:]).repeat(8, axis=0)}
    for source, guess in guesses.items():
        ssim, psnr = likeness.picture_likeness(guess, truths)
        yield {
            "guess": source,
            "error": way.errors(guess, truths).diagonal().mean(),
            "ssim": ssim,
            "psnr": psnr,
        }


def exposure(bench):
    for name in TASKS:
        run = default_run(bench, name)
        (audit, seconds), quick = audited(run), audited(run, "--quick")[1]
        own = audit.exposure
        yield {
            "data": name,
            "markers found": sum(len(search.found) for search in own.searches),
            "control caught in": sum(bool(search.control) for search in own.searches),
            "link": "; ".join(set(own.connections)),
            "correlation": own.masking.correlation,
            "control's": own.control_masking.correlation,
            "verdict": audit.verdict,
            "seconds": seconds,
            "quick seconds": quick,
        }


def changed_study(bench, folder, task, **tables):
    path = bench.study(folder, [task])
    path.write_text(tomlkit.dumps(tomlkit.loads(path.read_text()).unwrap() | tables))
    return path


def cost(bench):
    for name, task in TASKS.items():
        folder = bench.imported(name)
        model, split, seconds = bench.trained(folder, task)
        for target in (None, *EPSILONS):
            if target:
                study = changed_study(bench, folder, task, privacy={"epsilon": target})
                seconds = fedmedi_command(
                    "simulate", study, folder, "--out", study.with_name("run")
                )
                model = Model.load(study.with_name("run"))
            auc = model.evaluate(split / bench.part)[task]["auc"]
            interval = f"{auc.low:.3f} to {auc.high:.3f}"
            yield {
                "data": name,
                "epsilon": target,
                "auc": auc.value,
                "interval": interval,
                "seconds": round(seconds),
            }


def googles_epsilon(accountant, schedule, delta):
    for noise, rate, steps in schedule:
        step = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))
        accountant.compose(step.event if rate == 1 else step, steps)
    return accountant.get_epsilon(delta)


def accountant(bench):
    for target in EPSILONS:
        tables = {"tasks": {"t": {"kind": "forecast"}}, "privacy": {"epsilon": target}}
        plan = Plan.of(Study.model_validate(tables))
        for patient, schedule in plan.schedules.items():
            own = (schedule, plan.privacy.delta)
            yield {
                "patient": patient,
                "ours": epsilon(*own),
                "Google's RDP": googles_epsilon(dp_accounting.rdp.RdpAccountant(ORDERS), *own),
                "Google's PLD": googles_epsilon(dp_accounting.pld.PLDAccountant(), *own),
            }


if __name__ == "__main__":
    run_parts(__doc__, [accountant, membership, recommender, inversion, pixels, exposure, cost])
