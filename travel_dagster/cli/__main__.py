from travel_dagster.cli import main

main(prog_name="travel-dagster")
