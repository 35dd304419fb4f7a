"""The page that a data-protection officer reads before a site approves a plan."""

from fedvambn.cli.output import show, show_table
from fedvambn_client.operation.decisions import Review
from fedvambn_shared.deployment.keys import fingerprint
from fedvambn_shared.deployment.wording import variable_rows
from fedvambn_shared.privacy.accounting import epsilon_for, variance_share


def show_review(review: Review) -> None:
    terms, budget, site = review.terms, review.budget, review.folder
    coordinator, cap = site.settings.coordinator, site.cap
    show(f"PLAN {terms.id[:8]}: the study {terms.study.name!r}")
    show(f"Proposed and signed by {coordinator.name} ({coordinator.address}).")
    show(f"Fingerprint, the same at every site: {fingerprint(terms.digest())}")

    show("\nWHOSE DATA")
    show(
        f"{len(review.reading.cohort):,} patients of the cohort {site.settings.cohort!r}, from "
        f"{review.source}. A copy without ids is frozen at this site, and erased when the plan "
        "ends. Only these variables are used:"
    )
    show_table(
        ("Variable", "Module", "Values", "Visits"), variable_rows(terms.study), left=range(4)
    )

    show("WITH WHOM")
    cards = {card.member: card for card in site.confirmed()}
    rows = []
    for member in terms.sites:
        if member in review.unconfirmed:
            rows.append((member.label, "NOT CONFIRMED", ""))
        elif member.identity == site.card.identity:
            rows.append((member.label, "this site", site.card.fingerprint))
        else:
            rows.append((member.label, "confirmed", cards[member].fingerprint))
    show_table(("Site", "Identity", "Card"), rows, left=range(3))
    share = variance_share(len(terms.sites), terms.colluders)
    if share == 1:
        show("With so few sites, this one adds the full noise and relies on nobody.")
    elif review.unconfirmed:
        show(
            "An unconfirmed site could be the coordinator's invention, so this site will add the "
            "full noise. That is as private, but makes the model worse. To share the noise, get "
            "each card from its own site and run `fedvambn site confirm CARD` before you approve."
        )
    else:
        show(f"This site adds {share:.0%} of the noise, and relies on the others for the rest.")

    show("\nWHAT LEAVES")
    show(
        "Only sums over all patients, with each patient's part limited and with noise added, and "
        "masked so that only the total of all sites can be read. No row, id, exact count or error "
        "text. The coordinator also sees when this site is connected and how long it takes to "
        "reply. The model, the noisy totals and the names of the sites may be published."
    )

    show("\nTHE PROMISE")
    others = "one other site" if terms.colluders == 1 else f"{terms.colluders} other sites"
    show(
        f"Epsilon {budget.epsilon:g}, delta {budget.delta:g}, for each patient with all of their "
        f"visits, even if the coordinator lies and works with any {others}. It does not cover a "
        "patient who is also at another site."
    )
    if budget.delta * len(review.reading.cohort) >= 1:
        show("Delta is not below one over the number of patients here. Ask for a smaller one.")

    show("\nTHE COHORT'S BUDGET")
    before = float(review.committed)
    after = before + budget.rho
    figures = {
        "Lifetime cap": cap.rho,
        "Spent or set aside so far": before,
        "With this plan": after,
        "The largest plan that would still fit": max(cap.rho - after, 0),
    }
    show_table(
        ("", f"Epsilon at delta {cap.delta:g}"),
        ((name, f"{epsilon_for(rho, cap.delta):.3g}") for name, rho in figures.items()),
    )
    show("You can withdraw at any time. What has left by then cannot be called back.")
