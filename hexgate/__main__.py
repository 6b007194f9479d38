from hexgate.cli import main

main(prog_name="hexgate")
