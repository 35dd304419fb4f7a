"""The budget, the plan that fixes it, and what sites and coordinator say to each other."""
