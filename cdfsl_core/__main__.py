from cdfsl_core.cli import main

main()
