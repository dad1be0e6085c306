def seed_variables(m, module, variables):
    pass


def run_observed(m, modules):
    pass
