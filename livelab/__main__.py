from livelab.cli import main

main(prog_name="livelab")
